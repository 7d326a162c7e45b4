/* Serves calls, reads and writes over the standard streams, for program.py. */

#include <stdint.h>
#include <stdio.h>

#include "calls.h"

enum { CALL, READ, WRITE };

/* It may touch the guards, which are poisoned for all other code. */
__attribute__((no_sanitize_address)) static void move(uint64_t request, uint64_t address, uint64_t size)
{
    volatile uint8_t *bytes = (volatile uint8_t *)(uintptr_t)address;
    for (uint64_t at = 0; at < size; at++) {
        if (request == READ) {
            putchar(bytes[at]);
        } else {
            bytes[at] = (uint8_t)getchar();
        }
    }
}

int main(void)
{
    uint64_t words[3];
    while (fread(words, sizeof words, 1, stdin)) {
        if (words[0] == CALL) {
            const uint64_t result = call(words[1]);
            fwrite(&result, sizeof result, 1, stdout);
        } else {
            move(words[0], words[1], words[2]);
        }
        fflush(stdout);
    }
    return 0;
}
