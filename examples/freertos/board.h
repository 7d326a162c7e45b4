/* A console and an exit through semihosting, which QEMU or a debugger serves. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>

void print(const char *text);
void print_number(const char *before, unsigned number);
void stop(bool succeeded);

#endif
