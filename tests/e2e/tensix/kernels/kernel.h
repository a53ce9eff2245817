// What the test kernels share. Each file is built once for each of its kernels, with -DCASE=name.
typedef unsigned int u32;
typedef unsigned short u16;
#define AT(address) (*(volatile u32 *)(address))
#define ACKED(cb) AT(0xFFB40020 + 0x1000 * (cb))
#define RECEIVED(cb) AT(0xFFB40028 + 0x1000 * (cb))
#define FENCE __asm__ volatile("fence" ::: "memory")
#define APART static __attribute__((noinline, unused))
#define KERNEL(name) static __attribute__((unused)) void name(void)

// What firmware leaves in the core's RAM.
#define arguments (*(u32 **)0xFFB00018)
#define semaphore(id) AT(*(u32 *)0xFFB0081C + 16 * (id))
#define buffers ((struct { u32 size[3], pages, pointers[2]; u16 acked, received; u32 unused; } *)0xFFB00048)

APART u32 read_register(volatile u32 *address) { return *address; }
APART void wait_front(u32 cb, u32 pages) {
    u32 acked = ACKED(cb);
    while ((u16)(read_register(&RECEIVED(cb)) - acked) < pages);
}

static void CASE(void);
__attribute__((section(".text.start"))) void start(void) { CASE(); }
