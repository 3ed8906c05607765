/*
 * Ranges on a request that carries a secret. A piece of a secret holds no whole block, so the guard
 * would pass each piece. The origin is therefore asked for a margin on both sides, all of that is
 * scanned, and the client gets what it asked for.
 *
 * The check that counts is the one on the response: a part that lacks its margins is not passed on,
 * whichever field or parameter made the origin send it.
 *
 * Coded bytes can be decoded only from their start. So no range asks for a coding, with a secret or
 * without. If one comes all the same, as from a store of compressed objects, the margin makes any
 * range in the first 64 KiB start at 0, where it is decoded. A later one is scanned as plain bytes,
 * like the middle of an archive.
 */
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/http/byte_range.h"
#include "proxy/policy/eval/mentions.h"
#include "tokenizer/swap/slot.h"
#include "tokenizer/unpack/coding.h"

enum {
    /*
     * A file that would be judged whole is fetched whole for any range, and so gets the same masks.
     * In a longer one no mask reaches further than one window of the scanner. The margin depends on
     * no secret, since an origin may tell the agent what it was asked for.
     */
    MARGIN = GUARD_WHOLE_MAX,
    CUTS_KEPT = 1024,
    /* Longer than a downloader goes on trying. Once the key is rotated, the file may pass again. */
    CUT_KEPT_MS = 60 * 60 * 1000,
};

/* One version of a file at one address. */
struct file_version {
    unsigned char digest[16];
    uint64_t length; /* BYTES_UNBOUNDED if the response does not tell */
};

struct ranging {
    enum {
        RANGE_SENT_NONE,
        RANGE_SENT_UNCHANGED, /* it does not ask for a file's bytes */
        RANGE_SENT_WIDENED
    } sent;
    struct byte_range asked;
    struct file_version file;   /* that the origin answered with; {0} if that is none */
    uint64_t file_length;       /* once a 416 has told it; else 0 */
    struct relay_part part;     /* what the client gets of the origin's body; {0} for all */
    char text[RANGE_TEXT_SIZE]; /* the Range that goes out, and then the Content-Range */
};

static struct ranging *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_RETRY_RANGE);
}

/*
 * The files whose download was lately cut for a secret, across all workers. A downloader answers a
 * cut by asking for the rest, and the rest of an archive cannot be opened without its start.
 */
struct cut_files {
    pthread_mutex_t lock;
    size_t count; /* of all that were ever added; the oldest give way */
    struct cut_file {
        struct file_version file;
        int64_t until_ms;
    } cuts[CUTS_KEPT];
};

struct cut_files *cut_files_new(void)
{
    struct cut_files *files = calloc(1, sizeof *files);
    if (files)
        pthread_mutex_init(&files->lock, NULL);
    return files;
}

void cut_files_free(struct cut_files **files)
{
    if (*files)
        pthread_mutex_destroy(&(*files)->lock);
    free(*files);
    *files = NULL;
}

static void absorb(crypto_generichash_state *state, struct slice bytes)
{
    crypto_generichash_update(state, (const unsigned char *)&bytes.length, sizeof bytes.length);
    crypto_generichash_update(state, (const unsigned char *)bytes.data, bytes.length);
}

static struct file_version file_version_of(const struct destination *destination,
                                           struct slice target, const struct http_head *response,
                                           uint64_t length)
{
    struct file_version file = {.length = length};
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof file.digest);
    absorb(&state, slice_of(destination->host.name));
    absorb(&state, (struct slice){(const char *)&destination->port, sizeof destination->port});
    absorb(&state, target);
    absorb(&state, http_value(response, SLICE("ETag")));
    crypto_generichash_final(&state, file.digest, sizeof file.digest);
    return file;
}

static bool may_be_same(struct file_version a, struct file_version b)
{
    return memcmp(a.digest, b.digest, sizeof a.digest) == 0 &&
           (a.length == b.length || a.length == BYTES_UNBOUNDED || b.length == BYTES_UNBOUNDED);
}

static bool was_cut(const struct exchange *exchange)
{
    struct cut_files *files = exchange->services->cut_files;
    struct file_version file = state_of(exchange)->file;
    bool found = false;
    pthread_mutex_lock(&files->lock);
    for (size_t i = 0; file.length && i < files->count && i < CUTS_KEPT && !found; i++)
        found =
            may_be_same(files->cuts[i].file, file) && clock_steady_ms() < files->cuts[i].until_ms;
    pthread_mutex_unlock(&files->lock);
    return found;
}

enum step range_check_body(struct exchange *exchange, enum relay_status status)
{
    struct cut_files *files = exchange->services->cut_files;
    struct file_version file = state_of(exchange)->file;
    if (status == RELAY_LEAK && file.length) {
        pthread_mutex_lock(&files->lock);
        files->cuts[files->count++ % CUTS_KEPT] =
            (struct cut_file){file, clock_steady_ms() + CUT_KEPT_MS};
        pthread_mutex_unlock(&files->lock);
    }
    return stop_if_relay_failed(exchange, &exchange->download.relay, status);
}

static const char WAS_CUT[] = "a download of this file was cut for one; ask for it whole";

static bool names_range(struct slice name)
{
    return slot_names_alike(name, SLICE("Range")) || slot_names_alike(name, SLICE("X-Ms-Range")) ||
           slot_names_alike(name, SLICE("Request-Range")) ||
           slot_names_alike(name, SLICE("X-Range"));
}

/*
 * APIs ask for pages in units of their own, or in none, and without the field they would answer
 * with another page. If an origin reads it as bytes after all, its answer is withheld.
 */
static bool asks_for_records(struct slice range)
{
    return !slice_starts_with_nocase(range, SLICE("bytes"));
}

/* Azure refuses these for a range of over 4 MiB, which a margin can make of it. */
static bool asks_for_digest(struct slice name)
{
    return slice_starts_with_nocase(name, SLICE("X-Ms-Range-Get-Content-"));
}

/*
 * A digest of what the origin sent is wrong for what the client gets. It would also test a guess of
 * one byte, with the margin's edge set on that byte. Only those known to cover the whole file stay.
 */
static bool may_digest_part(struct slice name)
{
    static const char *const digests[] = {"md5",  "digest", "checksum", "crc",  "hash",
                                          "sha1", "sha2",   "sha5",     "sha-", NULL};
    static const char *const of_file[] = {"Repr-Digest", "Docker-Content-Digest",
                                          "X-Ms-Blob-Content-MD5", "-Meta-", NULL};
    return mentions_any(name, digests) && !mentions_any(name, of_file);
}

/* On a 416 that is made from the origin's answer, these would be false. */
static bool describes_file(struct slice name)
{
    return slice_starts_with_nocase(name, SLICE("Content-")) || may_digest_part(name) ||
           slice_equal_nocase(name, SLICE("Cache-Control")) ||
           slice_equal_nocase(name, SLICE("Expires"));
}

static bool has_length(const struct http_head *head, uint64_t length)
{
    return head->body == HTTP_BODY_SIZED && head->length == length;
}

/*
 * On a write, a range says where to write, and in Azure's lists of pages it says which to list.
 * Neither may change, and the answer to HEAD has no bytes.
 */
static bool reads_bytes(const struct exchange *exchange)
{
    struct slice target = exchange->request.target;
    return !request_has_method(exchange, "HEAD") && !request_has_method(exchange, "PUT") &&
           !request_has_method(exchange, "PATCH") && !request_has_method(exchange, "DELETE") &&
           !slice_contains(target, SLICE("comp=pagelist")) &&
           !slice_contains(target, SLICE("comp=rangelist"));
}

/* Whether all of the fields ask for the same bytes. Servers differ on which of them counts. */
static bool read_asked(const struct http_head *head, struct byte_range *asked)
{
    bool has_one = false;
    for (size_t i = 0; i < head->field_count; i++) {
        struct byte_range next;
        if (!names_range(head->fields[i].name))
            continue;
        if (!byte_range_parse(head->fields[i].value, &next) ||
            (has_one && !byte_range_equal(*asked, next)))
            return false;
        *asked = next;
        has_one = true;
    }
    return has_one;
}

/* Whatever the method, a range as long as the request's own body says where that body goes. */
static bool places_body(const struct http_head *head, struct byte_range asked)
{
    return asked.span.start < asked.span.end && has_length(head, asked.span.end - asked.span.start);
}

/*
 * Google Cloud Storage compresses no object. Asked for no coding, it decompresses one that is
 * stored in gzip and ignores the range, so a client that wants the stored bytes would get others.
 */
static bool ask_for_no_coding(const struct exchange *exchange, struct http_head *head)
{
    struct slice host = slice_of(exchange->request.destination.host.name);
    return slice_ends_with(host, SLICE("storage.googleapis.com")) ||
           http_set(head, SLICE("Accept-Encoding"), SLICE("identity"));
}

static void widen(struct ranging *ranging, struct http_head *head)
{
    ranging->sent = RANGE_SENT_WIDENED;
    struct byte_range wide = byte_range_widen(ranging->asked, MARGIN);
    if (ranging->file_length)
        wide = (struct byte_range){.span = byte_range_resolve(wide, ranging->file_length)};
    struct slice value = byte_range_format(wide, ranging->text);
    for (size_t i = 0; i < head->field_count; i++) {
        if (names_range(head->fields[i].name))
            head->fields[i].value = value;
    }
    head_remove_fields(head, asks_for_digest);
}

bool range_prepare_request(struct exchange *exchange, struct http_head *head)
{
    struct ranging *ranging = state_of(exchange);
    size_t count = 0;
    bool counts_records = true;
    for (size_t i = 0; i < head->field_count; i++) {
        if (names_range(head->fields[i].name)) {
            count++;
            counts_records &= asks_for_records(head->fields[i].value);
        }
    }
    if (!counts_records && http_find(head, SLICE("Accept-Encoding")) &&
        !ask_for_no_coding(exchange, head))
        return false;
    if (!count || !exchange_carries_secret(exchange))
        return true;
    bool is_understood = read_asked(head, &ranging->asked);
    if (counts_records || !reads_bytes(exchange) ||
        (is_understood && places_body(head, ranging->asked))) {
        ranging->sent = RANGE_SENT_UNCHANGED;
        return true;
    }
    if (is_understood) {
        widen(ranging, head);
        return ask_for_no_coding(exchange, head);
    }
    /* Any server may ignore a range, so a client is ready for the whole (RFC 9110 section 14.2). */
    head_remove_fields(head, names_range);
    head_remove_fields(head, asks_for_digest);
    return true;
}

void range_prepare_trailers(const struct exchange *exchange, struct http_head *trailers)
{
    if (trailers && exchange_carries_secret(exchange))
        head_remove_fields(trailers, names_range);
}

static bool read_content_range(const struct http_head *head, struct content_range *got)
{
    return http_count(head, SLICE("Content-Range")) == 1 &&
           content_range_parse(http_value(head, SLICE("Content-Range")), got);
}

/* Some origins refuse a margin that passes the file's end. Then we ask again, up to that end. */
static enum step retry_range(struct exchange *exchange)
{
    struct ranging *ranging = state_of(exchange);
    const struct http_head *head = exchange->download.head;
    struct content_range got;
    if (head->status != 416 || ranging->sent != RANGE_SENT_WIDENED || ranging->file_length ||
        !request_has_method(exchange, "GET") || exchange->upload.took_use ||
        !read_content_range(head, &got))
        return STEP_NEXT;
    struct byte_span wanted = byte_range_resolve(ranging->asked, got.total);
    if (wanted.start >= wanted.end)
        return STEP_NEXT;
    ranging->file_length = got.total;
    return resend_prepare(exchange, FAULT_REFUSED) ? STEP_REWIND : STEP_NEXT;
}

const struct stage retry_range_stage = {retry_range, .rewinds_to = STAGE_MINT,
                                        .state_size = sizeof(struct ranging)};

static enum step withhold(struct exchange *exchange, const char *why)
{
    return stop_because(exchange, REASON_UNSCANNABLE,
                        "The response is a part of a file, and could hold a piece of a secret: %s",
                        why);
}

static enum step answer_unsatisfiable(struct exchange *exchange, struct http_head *head,
                                      uint64_t total)
{
    head->status = 416;
    head->phrase = SLICE("Range Not Satisfiable");
    head->body = HTTP_BODY_SIZED;
    head->length = 0;
    head_remove_fields(head, describes_file);
    struct slice value =
        content_range_format((struct byte_span){0}, total, state_of(exchange)->text);
    return http_add(head, SLICE("Content-Range"), value) ? STEP_NEXT
                                                         : stop_without_memory(exchange);
}

static bool is_all(struct content_range got)
{
    return !got.span.start && got.span.end == got.total;
}

/* Whether a response holds bytes of a file, but not its first. */
static bool starts_midway(const struct http_head *head)
{
    struct content_range got;
    return head->status == 206 &&
           (read_content_range(head, &got)
                ? got.names_bytes && got.span.start
                : http_lists(head, SLICE("Content-Type"), SLICE("multipart/byteranges")));
}

static bool is_part(const struct http_head *head)
{
    struct content_range got;
    return read_content_range(head, &got) && got.names_bytes && got.span.start < got.span.end &&
           !is_all(got) && !has_length(head, got.total);
}

static bool is_coded(const struct http_head *head)
{
    for (size_t i = 0; i < head->field_count; i++) {
        const struct field *field = &head->fields[i];
        if (slice_equal_nocase(field->name, SLICE("Content-Encoding")) &&
            !coding_is_none(field->value))
            return true;
    }
    return false;
}

/* The guard changes the length of gRPC messages, and decodes an answer that may hold new tokens. */
static bool may_change_length(const struct exchange *exchange, const struct http_head *head)
{
    return (exchange->decision.grant.masked_fields.keys[0] && is_coded(head)) ||
           grpc_is_body_of(head);
}

static enum step cut_to_asked(struct exchange *exchange, struct http_head *head,
                              struct content_range got)
{
    struct ranging *ranging = state_of(exchange);
    uint64_t length = got.span.end - got.span.start;
    if (head->body == HTTP_BODY_SIZED && head->length != length)
        return withhold(exchange, "its length is not that of its Content-Range");
    struct byte_span answer;
    switch (byte_range_fit(ranging->asked, MARGIN, got, &answer)) {
    case RANGE_UNSATISFIABLE:
        return answer_unsatisfiable(exchange, head,
                                    got.total == BYTES_UNBOUNDED ? got.span.end : got.total);
    case RANGE_UNCOVERED:
        return withhold(exchange, "the origin left out the bytes around it; ask for it whole");
    case RANGE_FITS:
        break;
    }
    if (!http_set(head, SLICE("Content-Range"),
                  content_range_format(answer, got.total, ranging->text)))
        return stop_without_memory(exchange);
    /* No margin is cut off only where the file ends, so this is all of the file. */
    if (answer.end - answer.start == length)
        return STEP_NEXT;
    if (may_change_length(exchange, head))
        return withhold(exchange, "it is compressed; ask for it whole");
    head_remove_fields(head, may_digest_part);
    http_remove(head, SLICE("Trailer"));
    /* However it is framed, its length is known, so a short one is judged whole. */
    head->body = HTTP_BODY_SIZED;
    head->length = length;
    ranging->part = (struct relay_part){.body_length = length,
                                        .start = answer.start - got.span.start,
                                        .end = answer.end - got.span.start};
    return STEP_NEXT;
}

/*
 * Whether the margin may be why an origin that serves ranges sent all of the file. Some do so for a
 * range that passes the end, and nginx for one from byte 0 of an empty file.
 */
static bool is_whole_for_margin(const struct exchange *exchange, const struct http_head *head)
{
    struct byte_range asked = state_of(exchange)->asked;
    struct byte_range wide = byte_range_widen(asked, MARGIN);
    struct byte_span wanted = byte_range_resolve(asked, head->length);
    return head->status == 200 && head->body == HTTP_BODY_SIZED &&
           !may_change_length(exchange, head) && request_has_method(exchange, "GET") &&
           http_lists(head, SLICE("Accept-Ranges"), SLICE("bytes")) &&
           !http_find(head, SLICE("Content-Range")) &&
           !http_find(exchange->request.head, SLICE("If-Range")) &&
           (wide.is_suffix ? wide.suffix_length : wide.span.end) >= head->length &&
           (wanted.start || wanted.end < head->length);
}

/* Whether a 206 that states no range of bytes is a page of records, as some APIs send them. */
static bool is_page(const struct exchange *exchange, const struct http_head *head)
{
    struct slice stated = http_value(head, SLICE("Content-Range"));
    if (state_of(exchange)->sent == RANGE_SENT_WIDENED ||
        http_count(head, SLICE("Content-Range")) > 1 ||
        slice_starts_with_nocase(stated, SLICE("bytes")) ||
        http_lists(head, SLICE("Content-Type"), SLICE("multipart/byteranges")))
        return false;
    return stated.length || state_of(exchange)->sent == RANGE_SENT_NONE;
}

static uint64_t length_of_file(const struct http_head *head)
{
    struct content_range got;
    if (read_content_range(head, &got))
        return got.total;
    return head->body == HTTP_BODY_SIZED ? head->length : BYTES_UNBOUNDED;
}

static enum step fit_response(struct exchange *exchange, struct http_head *head)
{
    /* A coded body is cut for a secret whoever asked, and the rest of it could not be decoded. */
    bool answers_secret = exchange_carries_secret(exchange);
    if ((!answers_secret && !is_coded(head)) || (head->status != 200 && head->status != 206))
        return STEP_NEXT;
    /* Only a margin brings all of a short file here for any range, to be judged whole. */
    uint64_t length = length_of_file(head);
    struct file_version *file = &state_of(exchange)->file;
    if (length > GUARD_WHOLE_MAX || !answers_secret)
        *file =
            file_version_of(&exchange->request.destination, exchange->request.target, head, length);
    if (!answers_secret)
        return starts_midway(head) && was_cut(exchange) ? withhold(exchange, WAS_CUT) : STEP_NEXT;

    bool is_widened = state_of(exchange)->sent == RANGE_SENT_WIDENED;
    if (is_widened && is_whole_for_margin(exchange, head)) {
        head->status = 206;
        head->phrase = SLICE("Partial Content");
        return cut_to_asked(
            exchange, head,
            (struct content_range){.span.end = head->length, .total = head->length});
    }

    struct content_range got;
    bool is_stated = read_content_range(head, &got) && got.span.start < got.span.end;
    bool may_be_part =
        head->status == 206 || is_widened ||
        (state_of(exchange)->sent == RANGE_SENT_UNCHANGED && request_has_method(exchange, "GET"));
    /* Whatever the unit and the status claim, a body with one byte for each position is bytes. */
    bool is_bytes = is_stated && (has_length(head, got.span.end - got.span.start) ||
                                  (got.names_bytes && may_be_part));
    if (head->status == 200 && (!is_bytes || is_all(got) || has_length(head, got.total)))
        return STEP_NEXT;
    if (is_bytes && !is_all(got) && was_cut(exchange))
        return withhold(exchange, WAS_CUT);
    if (is_bytes && is_widened)
        return cut_to_asked(exchange, head, got);
    if (is_bytes ? is_all(got) : is_page(exchange, head))
        return STEP_NEXT;

    /* S3 marks the parts in which a file was uploaded. A reader cannot move their edges. */
    if (state_of(exchange)->sent == RANGE_SENT_NONE &&
        http_find(head, SLICE("X-Amz-Mp-Parts-Count")))
        return STEP_NEXT;
    if (head->body == HTTP_BODY_NONE) {
        head_remove_fields(head, may_digest_part);
        return STEP_NEXT;
    }
    return withhold(exchange, is_bytes ? "ask for it whole, or by GET with a Range of bytes"
                                       : "it has no one Content-Range that can be read");
}

enum step range_open_response(struct exchange *exchange)
{
    struct http_head *head = exchange->download.head;
    struct relay *relay = &exchange->download.relay;
    struct guard_options options = response_guard_options(exchange);
    options.labels = starts_midway(head) ? GUARD_LABELS_MIDWAY : GUARD_LABELS_HINT;
    if (fit_response(exchange, head) != STEP_NEXT)
        return STEP_FAILED;
    if (!relay_start(relay, exchange->origin_channel, head, options, &exchange->task))
        return stop_without_memory(exchange);
    relay->part = state_of(exchange)->part;
    /* A part cannot go on decoded, since its range counts coded bytes. A secret in it is a leak. */
    if (relay->guard && (relay->part.body_length || is_part(head))) {
        (void)guard_commit(relay->guard);
        relay->form_is_open = false;
    }
    return STEP_NEXT;
}
