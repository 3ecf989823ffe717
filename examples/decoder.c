/* Calls decoder.py's library as an app would, on two handles at once:
 *
 *   hvx emit examples/decoder.py:step examples/decoder.py:reset --name decoder -o libdecoder_skel.so -o decoder.h
 *   hvx shim -- cc -I. examples/decoder.c -o decoder -lcdsprpc
 *   hvx shim -- ./decoder libdecoder_skel.weights
 */
#include <stdio.h>

#include "decoder.h"

enum { TEXTS = 2, TOKENS = 12 };

int main(int argc, char **argv) {
    static float logits[DECODER_STEP_LOGITS_STRIDE];
    hvxdsl_session dsp[TEXTS];
    int tokens[TEXTS][TOKENS] = {{1}, {2}}, status;

    for (int text = 0; text < TEXTS; text++)
        if ((status = decoder_open(&dsp[text], argc > 1 ? argv[1] : "libdecoder_skel.weights")) != 0) {
            fprintf(stderr, "status %#x: %s\n", status, dsp[text].error);
            return 1;
        }
    for (int at = 1; at < TOKENS; at++)
        for (int text = 0; text < TEXTS; text++) {
            if ((status = decoder_invoke_step(&dsp[text], tokens[text][at - 1], logits, NULL)) != 0) {
                fprintf(stderr, "status %#x\n", status);
                return 1;
            }
            for (int token = 0; token < DECODER_STEP_LOGITS_DIM0; token++)
                if (logits[token] > logits[tokens[text][at]]) tokens[text][at] = token;
        }
    for (int text = 0; text < TEXTS; text++) {
        for (int at = 0; at < TOKENS; at++) printf("%d%c", tokens[text][at], at < TOKENS - 1 ? ' ' : '\n');
        decoder_close(&dsp[text]);
    }
    return 0;
}
