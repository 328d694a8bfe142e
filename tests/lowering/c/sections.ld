/* Code lies at address 0, and all else from start_of_ram. The heap follows it. */
ENTRY(on_reset)
SECTIONS {
    .text 0 : { KEEP(*(.start)) *(.text .text.*) }
    .ARM.exidx : { *(.ARM.exidx .ARM.exidx.*) }
    .data start_of_ram : { *(.rodata .rodata.* .data .data.*) }
    .bss : { *(.bss .bss.* COMMON) }
    end = ALIGN(8);
}
