// Lays out queues as ROCr does, and waits. Usage: workload GPU_ID READY_FILE, in a mount namespace of its own.
#include <assert.h>
#include <fcntl.h>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

static void *unforked(size_t bytes) {
    void *memory = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(memory != MAP_FAILED && madvise(memory, bytes, MADV_DONTFORK) == 0);
    return memory;
}

// Only a character device takes an offset with its top bit set, and /dev/zero ignores it.
static void *doorbells(uint64_t gpu_id) {
    void *memory = mmap(0, 8192, PROT_NONE, MAP_PRIVATE, open("/dev/kfd", O_RDWR), 3ull << 62 | gpu_id << 46);
    assert(memory != MAP_FAILED);
    return memory;
}

static void queue(uint64_t id, void *doorbell, uint64_t read, uint64_t write) {
    amd_queue_t *queue = unforked(4096);
    amd_signal_t *signal = unforked(4096);
    signal->kind = doorbell ? AMD_SIGNAL_KIND_DOORBELL : AMD_SIGNAL_KIND_USER;
    signal->hardware_doorbell_ptr = doorbell;
    signal->queue_ptr = queue;
    queue->hsa_queue.doorbell_signal.handle = (uint64_t)signal;
    queue->hsa_queue.size = 16384;
    queue->hsa_queue.id = id;
    queue->read_dispatch_id = read;
    queue->write_dispatch_id = write;
    queue->read_dispatch_id_field_base_byte_offset = offsetof(amd_queue_t, read_dispatch_id);
}

int main(int count, char **arguments) {
    assert(count == 3);
    // A private /dev, in which /dev/kfd is the zero device. The mount point must not hide it first.
    char zero[] = "/tmp/zero-XXXXXX";
    assert(mkstemp(zero) >= 0 && mount("/dev/zero", zero, 0, MS_BIND, 0) == 0);
    assert(mount("none", "/dev", "tmpfs", 0, 0) == 0 && creat("/dev/kfd", 0600) >= 0);
    assert(mount(zero, "/dev/kfd", 0, MS_BIND, 0) == 0 && umount(zero) == 0 && unlink(zero) == 0);

    uint64_t gpu_id = atoi(arguments[1]);
    queue(0, doorbells(gpu_id), 7, 9);
    queue(1, doorbells(gpu_id + 1), 1, 2);  // Another GPU's.
    queue(2, 0, 3, 4);                      // A profiler's proxy.
    unforked(2 << 20);
    queue(3, doorbells(gpu_id), 100, 100);
    creat(arguments[2], 0600);
    pause();
}
