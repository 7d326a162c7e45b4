/* The emulator loads every section at its address, so there is no start-up code. */
SECTIONS
{
    . = 0x00010000;
    .text : { *(.text*) }
    .rodata : { *(.rodata*) }

    . = 0x20000000;
    .data : { *(.data*) }
    .bss : { *(.bss*) *(COMMON) }

    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
