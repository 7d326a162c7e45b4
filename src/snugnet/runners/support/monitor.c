/* Serves a model's runner on QEMU's mps3-an547, through semihosting on the standard streams.
 * A request is three words: what to do, an address and a size. */
#include <stdint.h>

#define MONITOR __attribute__((section(".monitor")))
#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88u)
#define BOARD_COUNTER REGISTER(0x49302018u)
#define BOARD_CENTISECONDS REGISTER(0x49302014u)
#define MONITOR_STACK 0x20010000u

enum { CALL, READ, WRITE };
enum { HOST_OPEN = 0x01, HOST_WRITE = 0x05, HOST_READ = 0x06, HOST_EXIT = 0x18 };
enum { OPEN_TO_READ = 0, OPEN_TO_WRITE = 4 };
enum { EXIT_NORMALLY = 0x20026, EXIT_ON_FAULT = 0x20023 };

MONITOR static uint32_t ask_host(uint32_t operation, uint32_t argument)
{
    register uint32_t result __asm__("r0") = operation;
    register uint32_t block __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
    return result;
}

MONITOR static uint32_t open_stream(uint32_t mode)
{
    volatile uint32_t name = ':' | 't' << 8 | 't' << 16;
    volatile uint32_t block[3];
    block[0] = (uint32_t)&name;
    block[1] = mode;
    block[2] = 3;
    return ask_host(HOST_OPEN, (uint32_t)block);
}

/* Ends the emulation when the runner has closed the stream. */
MONITOR static void transfer(uint32_t operation, uint32_t stream, uint32_t address, uint32_t size)
{
    while (size) {
        volatile uint32_t block[3] = {stream, address, size};
        uint32_t left = ask_host(operation, (uint32_t)block);
        if (left >= size) ask_host(HOST_EXIT, EXIT_NORMALLY);
        address += size - left;
        size = left;
    }
}

/* Calls a function on a stack of its own, and stores its result and the ticks that it took. */
MONITOR __attribute__((naked)) static void timed_call(
    __attribute__((unused)) uint32_t function,
    __attribute__((unused)) uint32_t stack,
    __attribute__((unused)) volatile uint32_t *counter,
    __attribute__((unused)) volatile uint32_t *reply)
{
    __asm__(
        ".syntax unified\n"
        "push {r4-r7, lr}\n"
        "mov r4, sp\n"
        "mov r5, r2\n"
        "mov r6, r3\n"
        "mov sp, r1\n"
        "ldr r7, [r5]\n"
        "blx r0\n"
        "ldr r1, [r5]\n"
        "subs r1, r1, r7\n"
        "stm r6!, {r0, r1}\n"
        "mov sp, r4\n"
        "pop {r4-r7, pc}\n");
}

MONITOR __attribute__((noinline)) static void serve(void)
{
    uint32_t requests = open_stream(OPEN_TO_READ), replies = open_stream(OPEN_TO_WRITE);
    for (;;) {
        volatile uint32_t request[3], reply[3];
        transfer(HOST_READ, requests, (uint32_t)request, sizeof request);

        if (request[0] == READ) {
            transfer(HOST_WRITE, replies, request[1], request[2]);
        } else if (request[0] == WRITE) {
            transfer(HOST_READ, requests, request[1], request[2]);
        } else {
            uint32_t start = BOARD_CENTISECONDS;
            timed_call(request[1], request[2], &BOARD_COUNTER, reply);
            reply[2] = BOARD_CENTISECONDS - start;
            transfer(HOST_WRITE, replies, (uint32_t)reply, sizeof reply);
        }
    }
}

MONITOR static void fault(void)
{
    ask_host(HOST_EXIT, EXIT_ON_FAULT);
}

MONITOR void snugnet_monitor(void)
{
    COPROCESSOR_ACCESS |= 0xFu << 20; /* The FPU and Helium start switched off. */
    __asm__ volatile("dsb\nisb" ::: "memory");
    serve();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*handlers[6])(void);
} vectors = {MONITOR_STACK, {snugnet_monitor, fault, fault, fault, fault, fault}};
