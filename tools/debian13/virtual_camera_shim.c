// Preloaded into a process, supplies what libcamera's virtual camera lacks on a test machine.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STARTUP_MICROSECONDS = 500000, FRAME_INTERVAL_MICROSECONDS = 33333 };

// The camera allocates its frames through the udmabuf driver, which many kernels lack. It only maps
// them, so the backing memfd can replace the dma-buf.
int ioctl(int descriptor, unsigned long request, void *argument) {
    if (request == UDMABUF_CREATE)
        return fcntl(((struct udmabuf_create *)argument)->memfd, F_DUPFD_CLOEXEC, 0);
    return syscall(SYS_ioctl, descriptor, request, argument);
}

// The camera calls this libyuv function once for each frame. Without a sensor's delay it ignores
// its frame rate, and libcamerasrc 0.4 aborts on a request that completes before it is registered.
int NV12Copy(const uint8_t *source_y, int source_y_stride, const uint8_t *source_uv, int source_uv_stride,
             uint8_t *y, int y_stride, uint8_t *uv, int uv_stride, int width, int height) {
    static typeof(NV12Copy) *copy;
    usleep(copy ? FRAME_INTERVAL_MICROSECONDS : STARTUP_MICROSECONDS);
    if (!copy)
        copy = dlsym(dlopen("libyuv.so.0", RTLD_NOW), "NV12Copy");
    return copy(source_y, source_y_stride, source_uv, source_uv_stride, y, y_stride, uv, uv_stride, width, height);
}
