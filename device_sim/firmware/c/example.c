/* Enrols and verifies from files, which substitute for a microphone and for flash.
 *
 *     example enrol AUDIO VOICEPRINT
 *     example verify AUDIO VOICEPRINT...
 *
 * AUDIO is raw 16-bit mono at RTSV_SAMPLE_RATE. The exit codes are those of `rtsv verify`.
 */
#include <stdio.h>
#include <string.h>

#include "rtsv.h"

#define CHUNK_SAMPLES (RTSV_SAMPLE_RATE / 100)

static rtsv_state state;
static uint8_t voiceprint[RTSV_VOICEPRINT_BYTES + 1]; /* one extra byte, to detect a file that is too long */

static int report_error(const char *operation, int code) {
    printf("{\"event\": \"error\", \"what\": \"%s\", \"code\": %d}\n", operation, code);
    return 2;
}

static void print_result(const char *event, const rtsv_result *result) {
    printf("{\"event\": \"%s\", \"verdict\": %d, \"reason\": %d, \"candidate\": %d, \"llr\": %f, \"probability\": %f, "
           "\"score\": %f, \"snr_db\": %f, \"speech_hops\": %ld, \"start_hop\": %ld, \"end_hop\": %ld}\n",
           event, (int)result->verdict, (int)result->reason, (int)result->candidate, result->llr, result->probability,
           result->score, result->snr_db, (long)result->speech_hops, (long)result->start_hop, (long)result->end_hop);
}

static void print_turns(void) {
    rtsv_result turn;
    while (rtsv_next_turn(&state, &turn)) print_result("utterance", &turn);
}

static void push_audio(FILE *audio) {
    int16_t samples[CHUNK_SAMPLES];
    size_t count;
    while ((count = fread(samples, sizeof *samples, CHUNK_SAMPLES, audio)) > 0)
        if (rtsv_push(&state, samples, count)) print_turns();
}

static int enrol(FILE *audio, const char *path) {
    rtsv_enrol_begin(&state);
    push_audio(audio);
    int error = rtsv_enrol_save(&state, voiceprint, sizeof voiceprint);
    if (error) return report_error("enrolment", error);
    FILE *file = fopen(path, "wb");
    if (!file || !fwrite(voiceprint, RTSV_VOICEPRINT_BYTES, 1, file) || fclose(file)) return report_error("writing", 0);
    return 0;
}

static int verify(FILE *audio, char **paths) {
    for (int slot = 0; paths[slot]; slot++) {
        FILE *file = fopen(paths[slot], "rb");
        if (!file) return report_error("reading", 0);
        int error = rtsv_load(&state, slot, voiceprint, fread(voiceprint, 1, sizeof voiceprint, file));
        fclose(file);
        if (error) return report_error("voiceprint", error);
    }
    push_audio(audio);
    if (rtsv_finish(&state)) print_turns();
    rtsv_result result;
    int verdict = rtsv_verdict(&state, &result);
    print_result("final", &result);
    return verdict == RTSV_ACCEPT ? 0 : verdict == RTSV_REJECT ? 1 : 3;
}

int main(int argc, char **argv) {
    if (argc < 4 || (strcmp(argv[1], "enrol") && strcmp(argv[1], "verify")))
        return report_error("usage: example enrol|verify AUDIO VOICEPRINT...", 0);
    FILE *audio = fopen(argv[2], "rb");
    if (!audio) return report_error("reading", 0);
    int error = rtsv_init(&state, sizeof state);
    if (error) return report_error("init", error);
    return strcmp(argv[1], "enrol") ? verify(audio, argv + 3) : enrol(audio, argv[3]);
}
