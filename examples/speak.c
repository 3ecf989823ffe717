/* Makes Kokoro speak as an app would, from a voice and the ids of some phonemes. It writes 24 kHz f32 samples.
 *
 *   hvx compile kokoro.onnx --max sequence_length=64 --max num_samples=120000 -o libkokoro_skel.so -o kokoro.h
 *   hvx shim -- cc -I. examples/speak.c -o speak -lcdsprpc
 *   hvx shim -- ./speak af_heart.bin 50 83 54 156 31 16 65 156 87 123 54 46 4 > hello.f32
 */
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>

#include "kokoro.h"

static alignas(KOKORO_ALIGNMENT) int32_t ids[KOKORO_INPUT_IDS_BYTES / sizeof(int32_t)];
static alignas(KOKORO_ALIGNMENT) float style[KOKORO_STYLE_DIM1], speed[KOKORO_SPEED_BYTES / sizeof(float)] = {1};
static alignas(KOKORO_ALIGNMENT) float waveform[KOKORO_WAVEFORM_BYTES / sizeof(float)];

static int fail(const char *reason) {
    fprintf(stderr, "speak: %s\n", reason);
    return 1;
}

/* A voice has a style for each length of phrase. */
static int read_style(const char *path, int phonemes) {
    FILE *voice = fopen(path, "rb");
    int is_read = voice && !fseek(voice, phonemes * sizeof style, SEEK_SET) && fread(style, sizeof style, 1, voice);
    if (voice) fclose(voice);
    return is_read;
}

int main(int argc, char **argv) {
    const int phonemes = argc - 2;
    hvxdsl_session dsp;
    uint32_t samples;

    if (phonemes < 1) return fail("give a voice and the ids of some phonemes");
    if (phonemes + 2 > KOKORO_SEQUENCE_LENGTH_MAX) return fail("the phrase is too long");
    if (!read_style(argv[1], phonemes)) return fail("cannot read the voice");
    /* The id 0 stays before and after them. */
    for (int at = 0; at < phonemes; at++) ids[at + 1] = atoi(argv[at + 2]);

    if (kokoro_open(&dsp, "libkokoro_skel.weights")) return fail(dsp.error);
    int status = kokoro_invoke(&dsp, phonemes + 2, ids, style, speed, waveform, &samples);
    if (status) fail(dsp.error);
    else fwrite(waveform, sizeof *waveform, samples, stdout);
    kokoro_close(&dsp);
    return status != 0;
}
