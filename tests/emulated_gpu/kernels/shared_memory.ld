/* Gathers the variables that prelude.h tags as __shared__, so that each block can start with NaN in all of them. */
SECTIONS {
  .cuda_shared (NOLOAD) : {
    HIDDEN(braid_shared_begin = .);
    *(.bss.*B11cuda_shared*)
    HIDDEN(braid_shared_end = .);
  }
}
INSERT AFTER .bss;
