/* Two tasks that take turns at every tick of a Cortex-M with an FPU.
 *
 * The ticks come at uneven times, so that they meet every part of a kernel. Each one spoils the
 * memory below the task's stack pointer, as a deeper frame would. */
#include <stdint.h>

#include "FreeRTOS.h"
#include "task.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_RELOAD REGISTER(0xE000E014)
#define INTERRUPT_STATE REGISTER(0xE000ED04)
#define HANDLER_PRIORITIES REGISTER(0xE000ED20)
#define PEND_A_SWITCH (1u << 28)
#define TO_THREAD_ON_ITS_OWN_STACK 0xFFFFFFFDu
#define THUMB_STATE (1u << 24)

#ifdef FORGETS_THE_FPU
#define IF_THE_FPU_IS_IN_USE(instruction)
#else
#define IF_THE_FPU_IS_IN_USE(instruction) "tst lr, #16\n it eq\n" instruction " r0!, {s16-s31}\n"
#endif

static TaskHandle_t tasks[2], current;
static int created;

TaskHandle_t xTaskCreateStatic(
    void (*entry)(void *),
    const char *name,
    uint32_t words,
    void *argument,
    int priority,
    StackType_t *stack,
    StaticTask_t *task)
{
    (void)name, (void)priority;
    StackType_t *frame = (StackType_t *)((uintptr_t)(stack + words) & ~7u) - 8;
    frame[0] = (uint32_t)argument;
    frame[6] = (uint32_t)entry & ~1u;
    frame[7] = THUMB_STATE;
    frame[-1] = TO_THREAD_ON_ITS_OWN_STACK;
    task->stack = frame - 9;
    return tasks[created++] = task;
}

__attribute__((used)) StackType_t *switch_tasks(StackType_t *stack)
{
    if (current) {
        current->stack = stack;
        for (int word = 1; word <= 64; word++) stack[-word] = 0xDEADBEEF;
    }
    current = tasks[current == tasks[0]];
    return current->stack;
}

__attribute__((naked)) void PendSV_Handler(void)
{
    __asm__(
        "mrs r0, psp\n"
        "cbz r0, 1f\n" IF_THE_FPU_IS_IN_USE("vstmdbeq")
        "stmdb r0!, {r4-r11, lr}\n"
        "1: bl switch_tasks\n"
        "ldmia r0!, {r4-r11, lr}\n" IF_THE_FPU_IS_IN_USE("vldmiaeq")
        "msr psp, r0\n"
        "bx lr\n");
}

void SVC_Handler(void) {}

void SysTick_Handler(void)
{
    static uint32_t seed;
    vApplicationTickHook();
    seed = seed * 1664525u + 1013904223u;
    TICK_RELOAD = 300 + (seed >> 22);
    taskYIELD();
}

void taskYIELD(void) { INTERRUPT_STATE = PEND_A_SWITCH; }

void vTaskStartScheduler(void)
{
    /* Whatever main had in the FPU is dropped, so that no lazy saving of it is left pending. */
    __asm__ volatile("msr psp, %0\n msr control, %0\n isb" : : "r"(0) : "memory");
    HANDLER_PRIORITIES = 0xFFFF0000;
    TICK_RELOAD = 1000;
    TICK_CONTROL = 7;
    for (;;) taskYIELD();
}

void vTaskNotifyGiveFromISR(TaskHandle_t task, void *woken)
{
    (void)woken;
    task->is_notified = 1;
}

void ulTaskNotifyTake(int clears, int timeout)
{
    (void)clears, (void)timeout;
    TaskHandle_t own = current;
    while (!own->is_notified) taskYIELD();
    own->is_notified = 0;
}
