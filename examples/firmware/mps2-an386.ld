MEMORY
{
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    SRAM  (rw) : ORIGIN = 0x20000000, LENGTH = 4M
    PSRAM (rw) : ORIGIN = 0x21000000, LENGTH = 16M
}

/* snugnet writes this from board.toml. It puts each pool in the region of the same name. */
INCLUDE net.ld

ENTRY(reset)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH

    .data : { data_start = .; *(.data*) data_end = .; } > SRAM AT > FLASH
    data_in_flash = LOADADDR(.data);

    .bss : { bss_start = .; *(.bss*) *(COMMON) bss_end = .; } > SRAM

    /* For main and the model's `stack_bytes`. */
    .stack (NOLOAD) : ALIGN(8) { . += 2K; stack_top = .; } > SRAM
}
