#ifndef HVXDSL_SESSION
#define HVXDSL_SESSION
#include <stdio.h>
#include <string.h>
#ifdef __cplusplus
extern "C" {
#endif
void *rpcmem_alloc(int heap, uint32_t flags, int size);
void rpcmem_free(void *memory);
int rpcmem_to_fd(void *memory);
#ifdef __cplusplus
}
#endif

/* An open library, with its own state. `error` says why an open or a call failed. A failed open leaves nothing to close. */
typedef struct {
    remote_handle64 handle;
    unsigned char *weights;
    void *workspace;
    uint32_t mapped_bytes;
    int is_open;
    const char *error;
} hvxdsl_session;

static inline int hvxdsl_end(hvxdsl_session *dsp, int status, const char *error) {
    if (dsp->mapped_bytes) (void)fastrpc_munmap(3, rpcmem_to_fd(dsp->weights), dsp->weights, dsp->mapped_bytes);
    if (dsp->is_open) {
        int closed = remote_handle64_close(dsp->handle);
        if (!status) status = closed;
    }
    if (dsp->weights) rpcmem_free(dsp->weights);
    if (dsp->workspace) rpcmem_free(dsp->workspace);
    memset(dsp, 0, sizeof *dsp);
    dsp->error = error;
    return status;
}

static inline int hvxdsl_begin(hvxdsl_session *dsp, const char *uri, uint32_t arch, int workspace_bytes) {
    int status;
    memset(dsp, 0, sizeof *dsp);
    if ((status = hvxdsl_open(uri, arch, &dsp->handle)) != 0)
        return hvxdsl_end(dsp, status,
            hvxdsl_chip_is_older(arch) ? "the library is built for a newer chip: build it with a lower --arch"
            : (status & 0x3ff) == 34 ? "VTCM was not granted: close whatever else holds it, or build with less"
            : (status & 0x3ff) == 160 ? "the chip has no matrix unit, or another library holds it or its VTCM"
            : status == 2 ? "the DSP has no memory for the library's state"
            : "the DSP did not open the library: check ADSP_LIBRARY_PATH, and see logcat for the reason");
    dsp->is_open = 1;
    if (workspace_bytes && !(dsp->workspace = rpcmem_alloc(25, 1, workspace_bytes)))
        return hvxdsl_end(dsp, 2, "rpcmem_alloc has no room for the workspace");
    return 0;
}

/* zlib's CRC-32, four bytes at a time. */
static inline uint32_t hvxdsl_crc32(const unsigned char *bytes, size_t count) {
    uint32_t table[4][256], crc, i, step;
    for (i = 0; i < 256; i++)
        for (crc = i, step = 0; step < 32; step++)
            table[step / 8][i] = crc = (crc >> 1) ^ (crc & 1) * 0xedb88320u;
    for (crc = ~0u; count >= 4; bytes += 4, count -= 4)
        crc = table[3][(crc ^ bytes[0]) & 255] ^ table[2][(crc >> 8 ^ bytes[1]) & 255] ^
              table[1][(crc >> 16 ^ bytes[2]) & 255] ^ table[0][crc >> 24 ^ bytes[3]];
    return ~crc;
}

/* Reads the weights into shared memory, maps them for as long as the session lasts, and shows them to the library. */
static inline int hvxdsl_bind(hvxdsl_session *dsp, const char *path, const uint32_t header[8], uint32_t scalars) {
    const uint32_t length = header[2];
    remote_arg argument;
    size_t count;
    int status;
    FILE *file;
    if (!(dsp->weights = (unsigned char *)rpcmem_alloc(25, 1, (int)length)))
        return hvxdsl_end(dsp, 2, "rpcmem_alloc has no room for the weights");
    if (!path || !(file = fopen(path, "rb"))) return hvxdsl_end(dsp, 14, "the weights file is missing or unreadable");
    count = fread(dsp->weights, 1, length, file);
    count += fgetc(file) != EOF;
    fclose(file);
    if (memcmp(dsp->weights, header, count < 32 ? count : 32) != 0)
        return hvxdsl_end(dsp, 14, "the weights file belongs to another build");
    if (count != length) return hvxdsl_end(dsp, 14, "the weights file is truncated, or too long");
    if (hvxdsl_crc32(dsp->weights + 128, length - 128) != header[3])
        return hvxdsl_end(dsp, 14, "the weights file is damaged");
    if ((status = fastrpc_mmap(3, rpcmem_to_fd(dsp->weights), dsp->weights, 0, length, FASTRPC_MAP_STATIC)) != 0)
        return hvxdsl_end(dsp, status, "fastrpc_mmap could not map the weights");
    dsp->mapped_bytes = length;
    hvxdsl_pass(&argument, dsp->weights, length);
    status = remote_handle64_invoke(dsp->handle, scalars, &argument);
    return status ? hvxdsl_end(dsp, status, "the library is not the one that this header was written with") : 0;
}

/* Arithmetic on sizes. Division rounds down. */
static inline int64_t hvxdsl_mod(int64_t a, int64_t b) { return b ? (a % b + b) % b : 0; }
static inline int64_t hvxdsl_div(int64_t a, int64_t b) { return b ? (a - hvxdsl_mod(a, b)) / b : 0; }
static inline int64_t hvxdsl_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t hvxdsl_max(int64_t a, int64_t b) { return a > b ? a : b; }
#endif
