/*
 * The body of a push (gitprotocol-pack(5)) is a list of commands, perhaps a list of options, and a
 * pack. Each list is of packets, and ends in a flush. Only the commands say which refs change, so
 * the pack is never read.
 */
#include "proxy/action/git.h"

#include <string.h>

#include "proxy/base/text.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/unpack/decoder.h"

enum {
    LENGTH_SIZE = 4, /* hex digits, which count themselves */
    PACKET_MAX = 65520,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    /* These keep a refusal small. It fits one packet of a side band. */
    REASON_MAX = 1000,
    REPORT_MAX = 60 * 1024,
    REFS_SIZE = 8 * 1024,
};

#define FLUSH "0000"
#define BAND_DATA "\1"
#define BAND_ERROR "\3"

struct push {
    struct actions *actions;
    struct budget *budget;
    enum {
        PUSH_AT_START,
        PUSH_IN_COMMANDS,
        PUSH_AFTER_PROBE, /* a flush alone, with which git tries its login before a large push */
        PUSH_AFTER_COMMANDS,
        PUSH_IN_OPTIONS,
        PUSH_READ,
        PUSH_UNREADABLE,
    } place;
    size_t held, due; /* of the packet; `due` is 0 until its length is known */
    char packet[PACKET_MAX];

    /* For the refusal. */
    bool wants_report, wants_side_band;
    bool lacks_refs;
    size_t refs_length;
    char refs[REFS_SIZE]; /* each ends in a space */
};

static bool is_reading(const struct push *push)
{
    return push->place != PUSH_READ && push->place != PUSH_UNREADABLE;
}

static void give_up(struct push *push)
{
    actions_add_unreadable(push->actions, FAMILY_REFS);
    push->place = PUSH_UNREADABLE;
}

static bool is_object_id(struct slice text)
{
    char id[SHA256_DIGITS / 2];
    return (text.length == SHA1_DIGITS || text.length == SHA256_DIGITS) &&
           hex_decode(id, text.length / 2, text);
}

static void read_capabilities(struct push *push, struct slice list)
{
    while (list.length) {
        struct slice name = slice_cut(&list, ' ');
        push->wants_report |= slice_equal(name, SLICE("report-status")) ||
                              slice_equal(name, SLICE("report-status-v2"));
        push->wants_side_band |= slice_equal(name, SLICE("side-band-64k"));
    }
}

static void keep_ref(struct push *push, struct slice ref)
{
    push->lacks_refs |= ref.length >= REFS_SIZE - push->refs_length || !text_is_printable(ref) ||
                        slice_contains(ref, SLICE(" "));
    if (push->lacks_refs)
        return;
    slice_copy(push->refs + push->refs_length, ref);
    push->refs_length += ref.length;
    push->refs[push->refs_length++] = ' ';
}

/*
 * A server takes capabilities and `shallow` on any line. A signed push is no command, and so is
 * unreadable: its commands lie in a certificate, whose lines need not end where its packets do.
 */
static void read_command(struct push *push, struct slice line)
{
    if (slice_ends_with(line, SLICE("\n")))
        line.length--;
    struct slice rest = slice_cut(&line, '\0');
    read_capabilities(push, line);
    struct slice old_id = slice_cut(&rest, ' ');
    if (slice_equal(old_id, SLICE("shallow")) && is_object_id(rest))
        return;
    struct slice new_id = slice_cut(&rest, ' ');
    if (!is_object_id(old_id) || !is_object_id(new_id) || old_id.length != new_id.length) {
        give_up(push);
        return;
    }
    /* The old id has no say: two ids of zeros delete a ref too. */
    bool deletes = new_id.data[0] == '0' && slice_repeats_one_byte(new_id);
    actions_add_ref(push->actions, deletes ? ACTION_DELETE : ACTION_PUSH, rest);
    keep_ref(push, rest);
}

/*
 * With these, GitLab merges the pushed branch into the target of its merge request, which the push
 * need not name. It takes several spellings of what stands around the words.
 */
static void read_option(struct push *push, struct slice line)
{
    struct slice key = slice_cut(&line, '=');
    if (slice_contains(key, SLICE("auto_merge")) || slice_contains(key, SLICE("merge_when_")))
        actions_add_unknown(push->actions, ACTION_PUSH);
}

/* What follows the commands tells whether there are options, whatever was negotiated. */
static void read_length(struct push *push, struct slice digits)
{
    unsigned char bytes[LENGTH_SIZE / 2] = {0};
    bool is_number = hex_decode(bytes, sizeof bytes, digits);
    size_t length = (size_t)bytes[0] << 8 | bytes[1];
    bool is_in_commands = push->place == PUSH_AT_START || push->place == PUSH_IN_COMMANDS;
    if (push->place == PUSH_AFTER_COMMANDS && slice_equal(digits, SLICE("PACK"))) {
        push->place = PUSH_READ;
    } else if (!is_number || push->place == PUSH_AFTER_PROBE || length > PACKET_MAX ||
               (length && length <= LENGTH_SIZE)) {
        /* Some servers end a list at the special packets, such as 0001, and some read on. */
        give_up(push);
    } else if (length) {
        push->place = is_in_commands ? PUSH_IN_COMMANDS : PUSH_IN_OPTIONS;
        push->due = length - LENGTH_SIZE;
    } else if (push->place == PUSH_AT_START) {
        push->place = PUSH_AFTER_PROBE;
    } else {
        push->place = is_in_commands ? PUSH_AFTER_COMMANDS : PUSH_READ;
    }
}

static bool feed(void *state, struct slice bytes)
{
    struct push *push = state;
    while (bytes.length && is_reading(push)) {
        size_t wanted = push->due ? push->due : LENGTH_SIZE;
        struct slice piece = slice_take(bytes, wanted - push->held);
        slice_copy(push->packet + push->held, piece);
        push->held += piece.length;
        bytes = slice_drop(bytes, piece.length);
        if (push->held < wanted)
            break;
        struct slice text = {push->packet, wanted};
        bool is_length = !push->due;
        push->held = push->due = 0;
        if (is_length)
            read_length(push, text);
        else if (push->place == PUSH_IN_COMMANDS)
            read_command(push, text);
        else
            read_option(push, text);
    }
    return is_reading(push);
}

static void finish(void *state, bool is_whole)
{
    struct push *push = state;
    if (!is_whole || push->held || push->place == PUSH_IN_COMMANDS ||
        push->place == PUSH_IN_OPTIONS)
        give_up(push);
    else
        push->place = PUSH_READ;
}

/* A client that asked for neither would take any 200 for success. */
static bool may_answer(const void *state)
{
    const struct push *push = state;
    return is_reading(push) || push->wants_report || push->wants_side_band;
}

static void append_packet(struct buffer *out, const char *start, struct slice rest)
{
    buffer_printf(out, "%04zx%s", LENGTH_SIZE + strlen(start) + rest.length, start);
    buffer_append(out, rest);
}

/* False if the refs are not all known, or are too many. */
static bool report_each_ref(const struct push *push, struct slice reason, struct buffer *report)
{
    append_packet(report, "unpack ", SLICE("ok\n"));
    for (struct slice rest = {push->refs, push->refs_length}; rest.length;) {
        struct slice ref = slice_cut(&rest, ' ');
        buffer_printf(report, "%04zxng %.*s %.*s",
                      LENGTH_SIZE + strlen("ng  ") + ref.length + reason.length, SLICE_ARGS(ref),
                      SLICE_ARGS(reason));
    }
    buffer_append_text(report, FLUSH);
    return push->place == PUSH_READ && !push->lacks_refs && !report->failed;
}

/* Git prints the reason beside each ref, or else once, as that for which the pack was not taken. */
static void report_refusal(const struct push *push, struct slice reason, struct buffer *report)
{
    if (report_each_ref(push, reason, report))
        return;
    buffer_clear(report);
    append_packet(report, "unpack ", reason);
    buffer_append_text(report, FLUSH);
}

static const char *answer(const void *state, struct slice explanation, struct buffer *body)
{
    const struct push *push = state;
    if (!push->wants_report && !push->wants_side_band)
        return NULL;
    SCOPED(buffer_release) struct buffer reason = BUFFER_UP_TO(REPORT_MAX / 2);
    text_append_printable(&reason, slice_take(slice_trim_space(explanation), REASON_MAX));
    buffer_append_byte(&reason, '\n');
    SCOPED(buffer_release) struct buffer report = BUFFER_UP_TO(REPORT_MAX);
    report_refusal(push, buffer_view(&reason), &report);
    if (!push->wants_side_band) {
        buffer_append(body, buffer_view(&report));
    } else {
        append_packet(body, push->wants_report ? BAND_DATA : BAND_ERROR,
                      buffer_view(push->wants_report ? &report : &reason));
        buffer_append_text(body, FLUSH);
    }
    body->failed |= reason.failed || report.failed;
    return "application/x-git-receive-pack-result";
}

static bool names_ref_file(struct slice path)
{
    return slice_contains(path, SLICE(".git/refs")) ||
           slice_ends_with(path, SLICE(".git/packed-refs"));
}

/* Git's dumb protocol pushes by WebDAV, which writes the files of a repository. */
static bool writes_ref_file(const struct inspector_input *input)
{
    const struct inspected *request = input->request;
    if (slice_equal(request->methods.own, SLICE("POST")) && !request->methods.overrides)
        return false;
    return (names_ref_file(input->route) ||
            names_ref_file(http_value(request->head, SLICE("Destination")))) &&
           (inspector_may_be(input, "PUT") || inspector_may_be(input, "DELETE") ||
            inspector_may_be(input, "MOVE") || inspector_may_be(input, "COPY"));
}

static bool is_receive_pack(const struct inspector_input *input)
{
    const struct slice service = SLICE("/git-receive-pack");
    return slice_ends_with(input->route, service) || slice_ends_with(input->path->sent, service) ||
           slice_starts_with_nocase(input->type, SLICE("application/x-git-receive-pack"));
}

static void *open_push(const struct inspector_input *input)
{
    if (input->request->form != INSPECTED_REQUEST)
        return NULL;
    if (writes_ref_file(input))
        actions_add_unreadable(input->actions, FAMILY_REFS);
    if (!input->request->has_body || !is_receive_pack(input))
        return NULL;
    /* The body is read even so, since the refusal needs its refs. */
    if (input->route_is_doubtful || input->type_is_doubtful)
        actions_add_unreadable(input->actions, FAMILY_REFS);
    struct push *push = inspector_allocate(input, sizeof *push);
    if (push) {
        push->actions = input->actions;
        push->budget = input->request->budget;
    }
    return push;
}

static void close_push(void *state)
{
    struct push *push = state;
    unpack_free(push->budget, push);
}

const struct inspector git_inspector = {
    .families = FAMILY_REFS,
    .open = open_push,
    .feed = feed,
    .finish = finish,
    .may_answer = may_answer,
    .answer = answer,
    .close = close_push,
};
