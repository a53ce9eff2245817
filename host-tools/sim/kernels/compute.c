// Compute kernels. docs/internals/simulator.md lists their arguments.
#include "compute.h"

INLINE void load_block(u32 in, u32 pages, u32 repeats) {
    cb_wait_front(in, pages);
    tile_regs_acquire();
    for (u32 page = 0; page < pages; page++) load_tile(in);
    sfpu_pass(repeats);
    cb_pop_front(in, pages);
}

INLINE void pack_block(u32 out, u32 pages) {
    tile_regs_wait();
    cb_reserve_back(out, pages);
    for (u32 page = 0; page < pages; page++) pack_tile(out);
}

INLINE void store_block(u32 out, u32 pages) {
    tile_regs_commit();
    pack_block(out, pages);
    tile_regs_release();
    cb_push_back(out, pages);
}

INLINE void transform(u32 in, u32 out, u32 pages, u32 repeats) {
    load_block(in, pages, repeats);
    store_block(out, pages);
}

KERNEL(unary) {
    u32 blocks = get_arg(0), pages = get_arg(1);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) transform(CB_IN, CB_OUT, pages, 7);
}

KERNEL(unary_any) {
    u32 blocks = get_arg(0), pages = get_arg(1), in = get_arg(2), out = get_arg(3);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) transform(in, out, pages, 7);
}

// Each of the three cores has a block count of its own.
KERNEL(unary_uneven) {
    u32 blocks = get_arg(TRISC);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) transform(CB_IN, CB_OUT, 1, 7);
}

// Takes its pages four at a time, fixed when it was compiled.
KERNEL(unary_by_four) {
    u32 blocks = get_arg(0);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) transform(CB_IN, CB_OUT, 4, 7);
}

KERNEL(iterative) {
    u32 blocks = get_arg(0), repeats = get_arg(1);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) transform(CB_IN, CB_OUT, 1, repeats);
}

KERNEL(binary) {
    u32 blocks = get_arg(0);
    compute_init(2);
    for (u32 block = 0; block < blocks; block++) {
        cb_wait_front(CB_OTHER, 1);
        load_block(CB_IN, 1, 0);
        cb_pop_front(CB_OTHER, 1);
        store_block(CB_OUT, 1);
    }
}

// Two steps, joined by a buffer that the packer fills and the unpacker drains.
KERNEL(fused) {
    u32 blocks = get_arg(0);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) {
        transform(CB_IN, CB_MIDDLE, 1, 3);
        transform(CB_MIDDLE, CB_OUT, 1, 3);
    }
}

// Math starts each block on a word from BRISC in its PC buffer.
KERNEL(gated) {
    u32 blocks = get_arg(0);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) {
        MATH (void)AT(u32, 0xFFE80000);
        transform(CB_IN, CB_OUT, 1, 7);
    }
}

// Unpack tells math through a mailbox how much work each block needs. It has a block count of its own.
KERNEL(mailed) {
    u32 blocks = get_arg(TRISC == 0);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) {
        u32 repeats = block % 4;
        UNPACK MAILBOX(1) = repeats;
        MATH repeats = MAILBOX(0);
        transform(CB_IN, CB_OUT, 1, repeats);
    }
}

// Faulty: from block `at` on, the packer keeps the destination registers.
KERNEL(hoarding) {
    u32 blocks = get_arg(0), at = get_arg(1);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) {
        load_block(CB_IN, 1, 7);
        tile_regs_commit();
        pack_block(CB_OUT, 1);
        if (block < at) tile_regs_release();
        cb_push_back(CB_OUT, 1);
    }
}

// Faulty: at block `at`, math reprograms its MOP and leaves out the release of SrcA.
KERNEL(clinging) {
    u32 blocks = get_arg(0), at = get_arg(1);
    compute_init(1);
    for (u32 block = 0; block < blocks; block++) {
        MATH if (block == at) program_mop(NOP, MOVA2D, NOP);
        transform(CB_IN, CB_OUT, 1, 7);
    }
}
