/* Output through semihosting, which QEMU or a debugger shows. */
#ifndef CONSOLE_H
#define CONSOLE_H

void print(const char *text);
void print_number(unsigned number);

#endif
