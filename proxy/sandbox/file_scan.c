#include "proxy/sandbox/file_scan.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/guard.h"

enum {
    /* Longer than any spelling of the block by which a secret is known. */
    PIECE_OVERLAP = 4096,
    DECODER_MEMORY_MAX = 256 * 1024 * 1024,
    /*
     * For the guard, and then as much for the plain search of the rest. It is the thread's own
     * time, so that a busy computer or a slow disk does not make the search find less.
     */
    PATIENCE_MS = 5000,
    /* This clock costs a system call, which most files are too short to need. */
    STEPS_PER_GLANCE = 8,
};

struct patience {
    unsigned steps;
    int64_t end_ms;
};

static bool is_spent(struct patience *patience)
{
    struct timespec now = {0};
    if (++patience->steps % STEPS_PER_GLANCE)
        return false;
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    int64_t now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / (1000L * 1000);
    if (!patience->end_ms)
        patience->end_ms = now_ms + PATIENCE_MS;
    return now_ms > patience->end_ms;
}

/* What the guard lets through is dropped. Once the time is up, the rest counts as unscannable. */
static enum guard_status digest(struct guard *guard, struct slice input, enum guard_edge edge,
                                struct patience *patience)
{
    enum guard_status status = GUARD_BUSY;
    while (status == GUARD_BUSY)
        status = is_spent(patience) ? GUARD_UNSCANNABLE : guard_step(guard, &input, edge, NULL);
    return status;
}

struct reading {
    int fd;
    off_t size;
    off_t offset; /* all before it has been searched as plain bytes */
    char *piece;
    struct scan_rules rules;
    enum file_verdict verdict;
};

static void conclude(struct reading *reading, enum file_verdict verdict)
{
    reading->verdict = MAX(reading->verdict, verdict);
}

static void note_finding(void *context, const struct finding *finding)
{
    if (finding->kind == FINDING_SECRET)
        conclude(context, FILE_SECRET);
    else if (finding->kind == FINDING_CREDENTIAL && strcmp(finding->encoding, "plain") == 0)
        conclude(context, FILE_CREDENTIAL);
}

/* Empty at the end, and on a failure. */
static struct slice read_piece(struct reading *reading)
{
    ssize_t length = pread(reading->fd, reading->piece, FILE_SCAN_PIECE_SIZE, reading->offset);
    if (length < 0)
        conclude(reading, FILE_FAILED);
    return (struct slice){reading->piece, (size_t)MAX(length, 0)};
}

/* `bytes` is the first piece. False if the guard gave up, or passed over a part. */
static bool search_with_guard(struct reading *reading, struct slice bytes)
{
    struct budget budget = {.limit = DECODER_MEMORY_MAX};
    const struct guard_options options = {
        .rules = reading->rules, .mode = GUARD_REFUSE_OUTBOUND, .budget = &budget};
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    struct patience patience = {0};
    while (guard && reading->verdict < FILE_SECRET) {
        bool is_last = !bytes.length || reading->offset + (off_t)bytes.length >= reading->size;
        enum guard_status status =
            digest(guard, bytes, is_last ? GUARD_END : GUARD_FLOWING, &patience);
        if (status != GUARD_HUNGRY)
            return status == GUARD_DONE && !guard_problem(guard)[0];
        reading->offset += (off_t)bytes.length;
        bytes = read_piece(reading);
    }
    return false;
}

/* A hole of a sparse file is passed over. */
static void search_plain(struct reading *reading, off_t start)
{
    struct patience patience = {0};
    for (; reading->verdict < FILE_SECRET && start < reading->size;
         start = reading->offset + FILE_SCAN_PIECE_SIZE - PIECE_OVERLAP) {
        off_t data = lseek(reading->fd, start, SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            return;
        if (is_spent(&patience)) {
            conclude(reading, FILE_PARTLY_READ);
            return;
        }
        reading->offset = MAX(data, start);
        const struct credential_window window = {.text = read_piece(reading)};
        if (scan_text(&reading->rules, window.text) == SCAN_FAILED ||
            credential_refuses(&reading->rules, window))
            conclude(reading, FILE_FAILED);
    }
}

enum file_verdict file_scan(const struct matcher *matcher, int fd, off_t size,
                            char piece[static FILE_SCAN_PIECE_SIZE])
{
    if (!matcher && size > FILE_MASKED_MAX)
        return FILE_CLEAN;
    struct reading reading = {.fd = fd, .size = size, .rules.shared = matcher};
    reading.piece = piece;
    reading.rules.sink = (struct finding_sink){note_finding, &reading};
    reading.rules.surveys = true;
    const struct slice first = read_piece(&reading);
    /* A program that has a token compiled in is no file of settings, and must stay as it is. */
    if (size <= FILE_MASKED_MAX && slice_find_byte(first, '\0') == first.length)
        reading.rules.credentials = CREDENTIALS_REPORTED;
    else if (!matcher)
        return reading.verdict;
    if (!search_with_guard(&reading, first)) {
        conclude(&reading, FILE_PARTLY_READ);
        search_plain(&reading, MAX(reading.offset - PIECE_OVERLAP, 0));
    }
    return reading.verdict;
}

bool file_scan_is_maskable(const struct matcher *matcher, struct slice content)
{
    struct budget budget = {.limit = DECODER_MEMORY_MAX};
    const struct guard_options options = {
        .rules.shared = matcher, .mode = GUARD_MASK_OUTBOUND, .budget = &budget};
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    return guard && digest(guard, content, GUARD_END, &(struct patience){0}) == GUARD_DONE;
}
