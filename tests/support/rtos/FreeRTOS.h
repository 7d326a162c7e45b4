/* What examples/freertos calls, for scheduler.c to serve. */
#include <stdint.h>

#define pdTRUE 1
#define portMAX_DELAY 0

typedef uint32_t StackType_t;
typedef struct {
    StackType_t *stack;
    volatile int is_notified;
} StaticTask_t, *TaskHandle_t;
