/* Both of QEMU's boards have this much memory at these addresses. */
MEMORY
{
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
    SRAM  (rw) : ORIGIN = 0x20000000, LENGTH = 512K
}

ENTRY(reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH

    .data : { data_start = .; *(.data*) data_end = .; } > SRAM AT > FLASH
    data_in_flash = LOADADDR(.data);

    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > SRAM

    /* For main and the interrupts, which push rows. */
    .stack (NOLOAD) : ALIGN(8) { . += 4K; stack_top = .; } > SRAM
}
