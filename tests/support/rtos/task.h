TaskHandle_t xTaskCreateStatic(
    void (*entry)(void *),
    const char *name,
    uint32_t words,
    void *argument,
    int priority,
    StackType_t *stack,
    StaticTask_t *task);
void vTaskStartScheduler(void);
void taskYIELD(void);
void vTaskNotifyGiveFromISR(TaskHandle_t task, void *woken);
void ulTaskNotifyTake(int clears, int timeout);
void vApplicationTickHook(void);
