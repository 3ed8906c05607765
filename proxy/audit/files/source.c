#include "proxy/audit/files/source.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include "proxy/base/file.h"

enum {
    FRAME_SIZE = 256 * 1024,
    PACKED_SIZE_MAX = ZSTD_COMPRESSBOUND(FRAME_SIZE),
    FRAMES_MAX = 1 << 20,
    WINDOW_MIN = 32 * 1024,
    /* Less than this is read faster than it is halved. */
    HALVING_MIN = 32 * 1024,
    /* The table: a mark and its length; two sizes for each frame; their number, flags, a mark. */
    WORD_SIZE = 4,
    TABLE_HEADER_SIZE = 2 * WORD_SIZE,
    TABLE_ROW_SIZE = 2 * WORD_SIZE,
    TABLE_FOOTER_SIZE = 2 * WORD_SIZE + 1,
};

static const uint32_t TABLE_START_MARK = 0x184d2a5e;
static const uint32_t TABLE_END_MARK = 0x8f92eab1;
/* So that a small hostile file cannot fill the temporary folder. */
static const uint64_t UNPACKED_MAX = UINT64_C(4) << 30;

/*
 * A compressed file. Ours are in Zstandard's seekable format: frames that can each be read alone,
 * and then a table of their sizes. What zstd or gzip made is first unpacked into a temporary file.
 */
struct audit_archive {
    int fd;
    uint64_t size;
    FILE *unpacked; /* if the file has no table */

    uint64_t *starts; /* of each frame, and of the table */
    ZSTD_DCtx *decoder;
    uint64_t held; /* which frame is in `frame`, from 1 */
    char frame[FRAME_SIZE];
    char packed[PACKED_SIZE_MAX];
};

static uint32_t word_at(const char *bytes)
{
    uint32_t word = 0;
    memcpy(&word, bytes, sizeof word);
    return le32toh(word);
}

static void append_word(struct buffer *out, size_t value)
{
    uint32_t word = htole32((uint32_t)value);
    buffer_append(out, (struct slice){(const char *)&word, sizeof word});
}

static bool read_exactly(int fd, char *bytes, size_t size, uint64_t offset)
{
    return TEMP_FAILURE_RETRY(pread(fd, bytes, size, (off_t)offset)) == (ssize_t)size;
}

/* False unless every frame but the last is full, and the frames are all that precedes the table. */
static bool take_rows(struct audit_archive *archive, const char *row, size_t count, uint64_t end)
{
    archive->starts = calloc(count + 1, sizeof *archive->starts);
    for (size_t i = 0; archive->starts && i < count; i++, row += TABLE_ROW_SIZE) {
        uint32_t size = word_at(row + WORD_SIZE);
        if (word_at(row) > PACKED_SIZE_MAX || size > FRAME_SIZE || archive->size != i * FRAME_SIZE)
            return false;
        archive->starts[i + 1] = archive->starts[i] + word_at(row);
        archive->size += size;
    }
    return archive->starts && archive->starts[count] == end;
}

static bool load_table(struct audit_archive *archive)
{
    struct stat status;
    char footer[TABLE_FOOTER_SIZE];
    if (fstat(archive->fd, &status) != 0 || status.st_size < TABLE_FOOTER_SIZE ||
        !read_exactly(archive->fd, footer, sizeof footer, (uint64_t)status.st_size - sizeof footer))
        return false;
    size_t count = word_at(footer);
    size_t size = TABLE_HEADER_SIZE + count * TABLE_ROW_SIZE + TABLE_FOOTER_SIZE;
    if (word_at(footer + WORD_SIZE + 1) != TABLE_END_MARK || footer[WORD_SIZE] ||
        count > FRAMES_MAX || size > (uint64_t)status.st_size)
        return false;
    uint64_t start = (uint64_t)status.st_size - size;
    char *table = malloc(size);
    bool loaded = table && read_exactly(archive->fd, table, size, start) &&
                  word_at(table) == TABLE_START_MARK &&
                  word_at(table + WORD_SIZE) == size - TABLE_HEADER_SIZE &&
                  take_rows(archive, table + TABLE_HEADER_SIZE, count, start);
    free(table);
    return loaded;
}

static bool keep_unpacked(struct audit_archive *archive, size_t size, struct error *error)
{
    archive->size += size;
    if (archive->size > UNPACKED_MAX)
        return error_set(error, "it holds more than 4 GiB; unpack it, and use 'log compress'");
    return file_write(fileno(archive->unpacked), (struct slice){archive->frame, size}) ||
           error_set_errno(error, "cannot write a temporary file");
}

static bool unpack_zstd(struct audit_archive *archive, struct error *error)
{
    size_t awaited = 1;
    for (;;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(archive->fd, archive->packed, PACKED_SIZE_MAX));
        if (got < 0)
            return error_set_errno(error, "cannot read it");
        if (!got)
            return !awaited || error_set(error, "it is cut short");
        /* The decoder holds back a frame's last byte until it has given out all of the frame. */
        for (ZSTD_inBuffer in = {archive->packed, (size_t)got, 0}; in.pos < in.size;) {
            ZSTD_outBuffer out = {archive->frame, FRAME_SIZE, 0};
            awaited = ZSTD_decompressStream(archive->decoder, &out, &in);
            if (ZSTD_isError(awaited))
                return error_set(error, "%s", ZSTD_getErrorName(awaited));
            if (!keep_unpacked(archive, out.pos, error))
                return false;
        }
    }
}

static bool unpack_gzip(struct audit_archive *archive, struct error *error)
{
    int fd = fcntl(archive->fd, F_DUPFD_CLOEXEC, 0);
    gzFile file = gzdopen(fd, "r");
    if (!file) {
        file_close(&fd);
        return error_set(error, "out of memory or descriptors");
    }
    int got = 0;
    bool kept = true;
    while (kept && (got = gzread(file, archive->frame, FRAME_SIZE)) > 0)
        kept = keep_unpacked(archive, (size_t)got, error);
    bool whole = gzclose_r(file) == Z_OK && got == 0;
    return kept && (whole || error_set(error, "it is damaged or cut short"));
}

/* It borrows `fd`. */
static bool archive_load(struct audit_archive *archive, int fd, enum audit_form form,
                         struct error *error)
{
    archive->fd = fd;
    archive->decoder = ZSTD_createDCtx();
    if (!archive->decoder)
        return error_no_memory(error);
    if (form == AUDIT_FORM_ZSTD && load_table(archive))
        return true;
    archive->size = 0;
    archive->unpacked = tmpfile();
    if (!archive->unpacked)
        return error_set_errno(error, "cannot make a temporary file");
    return form == AUDIT_FORM_ZSTD ? unpack_zstd(archive, error) : unpack_gzip(archive, error);
}

static bool hold_frame(struct audit_archive *archive, uint64_t index, struct error *error)
{
    if (archive->held == index + 1)
        return true;
    archive->held = 0;
    size_t packed = archive->starts[index + 1] - archive->starts[index];
    if (!read_exactly(archive->fd, archive->packed, packed, archive->starts[index]))
        return error_set(error, "a frame cannot be read");
    size_t size =
        ZSTD_decompressDCtx(archive->decoder, archive->frame, FRAME_SIZE, archive->packed, packed);
    if (size != MIN(archive->size - index * FRAME_SIZE, FRAME_SIZE))
        return error_set(error, "a frame is damaged");
    archive->held = index + 1;
    return true;
}

/* Fewer bytes than asked for are read only at the end of the content. */
static bool archive_read(struct audit_archive *archive, uint64_t offset, char *bytes, size_t *size,
                         struct error *error)
{
    *size = offset < archive->size ? MIN(*size, archive->size - offset) : 0;
    if (archive->unpacked)
        return read_exactly(fileno(archive->unpacked), bytes, *size, offset) ||
               error_set_errno(error, "cannot read a temporary file");
    for (size_t done = 0; done < *size;) {
        size_t within = (offset + done) % FRAME_SIZE;
        size_t part = MIN(*size - done, FRAME_SIZE - within);
        if (!hold_frame(archive, (offset + done) / FRAME_SIZE, error))
            return false;
        memcpy(bytes + done, archive->frame + within, part);
        done += part;
    }
    return true;
}

struct archive_packer {
    ZSTD_CCtx *encoder;
    char frame[FRAME_SIZE];
    char packed[PACKED_SIZE_MAX];
};

static bool pack(struct archive_packer *packer, int from, int to, struct error *error)
{
    SCOPED(buffer_release) struct buffer rows = BUFFER_UP_TO((size_t)FRAMES_MAX * TABLE_ROW_SIZE);
    if (!packer->encoder ||
        ZSTD_isError(ZSTD_CCtx_setParameter(packer->encoder, ZSTD_c_checksumFlag, 1)))
        return error_no_memory(error);
    for (;;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(from, packer->frame, FRAME_SIZE));
        if (got < 0)
            return error_set_errno(error, "cannot read");
        if (!got)
            break;
        size_t size = ZSTD_compress2(packer->encoder, packer->packed, PACKED_SIZE_MAX,
                                     packer->frame, (size_t)got);
        if (ZSTD_isError(size))
            return error_set(error, "%s", ZSTD_getErrorName(size));
        if (!file_write(to, (struct slice){packer->packed, size}))
            return error_set_errno(error, "cannot write");
        append_word(&rows, size);
        append_word(&rows, (size_t)got);
        if (rows.failed)
            return error_set(error, "the file is too large");
    }
    size_t length = buffer_length(&rows) + TABLE_FOOTER_SIZE;
    SCOPED(buffer_release) struct buffer table = BUFFER_UP_TO(TABLE_HEADER_SIZE + length);
    append_word(&table, TABLE_START_MARK);
    append_word(&table, length);
    buffer_append(&table, buffer_view(&rows));
    append_word(&table, buffer_length(&rows) / TABLE_ROW_SIZE);
    buffer_append_byte(&table, 0);
    append_word(&table, TABLE_END_MARK);
    if (table.failed)
        return error_no_memory(error);
    return file_write(to, buffer_view(&table)) || error_set_errno(error, "cannot write");
}

bool audit_archive_write(int from, int to, struct error *error)
{
    struct archive_packer *packer = malloc(sizeof *packer);
    if (!packer)
        return error_no_memory(error);
    packer->encoder = ZSTD_createCCtx();
    bool packed = pack(packer, from, to, error);
    ZSTD_freeCCtx(packer->encoder);
    free(packer);
    return packed;
}

/* Lines. */

int audit_place_compare(struct audit_place a, struct audit_place b)
{
    if (a.file != b.file)
        return a.file < b.file ? -1 : 1;
    return (a.offset > b.offset) - (a.offset < b.offset);
}

void audit_source_release(struct audit_source *source)
{
    struct audit_archive *archive = source->archive;
    if (archive) {
        if (archive->unpacked)
            (void)fclose(archive->unpacked);
        ZSTD_freeDCtx(archive->decoder);
        free(archive->starts);
        free(archive);
    }
    if (source->is_open)
        (void)close(source->fd);
    free(source->window);
    source->archive = NULL;
    source->is_open = false;
    source->window = NULL;
    source->length = source->capacity = 0;
}

static enum audit_read open_form(struct audit_source *source, enum audit_form form,
                                 struct error *error)
{
    char path[PATH_MAX];
    if (!audit_path(source->folder, &source->name, form, path, error))
        return AUDIT_READ_ERROR;
    /* Without O_NONBLOCK, a pipe put in the file's place would hang us. */
    source->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (source->fd < 0) {
        bool missing = errno == ENOENT || errno == ENOTDIR;
        error_set_errno(error, "cannot read %s", path);
        return missing ? AUDIT_READ_MISSING : AUDIT_READ_ERROR;
    }
    source->is_open = true;
    if (form == AUDIT_FORM_PLAIN)
        return AUDIT_READ_LINE;
    source->archive = allocate_zeroed(1, sizeof *source->archive, error);
    if (source->archive && archive_load(source->archive, source->fd, form, error))
        return AUDIT_READ_LINE;
    audit_source_release(source);
    return AUDIT_READ_SPOILED;
}

static enum audit_read open_file(struct audit_source *source, const struct audit_name *name,
                                 struct error *error)
{
    if (source->is_open && source->name.number == name->number &&
        audit_same_chain(&source->name, name))
        return AUDIT_READ_LINE;
    audit_source_release(source);
    source->name = *name;
    enum audit_read opened = AUDIT_READ_MISSING;
    for (enum audit_form form = 0; form < AUDIT_FORM_COUNT && opened == AUDIT_READ_MISSING; form++)
        opened = open_form(source, form, error);
    return opened;
}

/*
 * The window is always read anew from the start of a line, and never extended. A writer takes back
 * a torn line and puts another in its place, so bytes after the last newline cannot be trusted.
 */
static bool fill(struct audit_source *source, uint64_t offset, size_t size, struct error *error)
{
    source->length = 0;
    if (size > source->capacity) {
        free(source->window);
        source->window = malloc(size);
        source->capacity = source->window ? size : 0;
    }
    if (!source->window)
        return error_no_memory(error);
    source->window_offset = offset;
    if (source->archive) {
        bool is_read = archive_read(source->archive, offset, source->window, &size, error);
        source->length = is_read ? size : 0;
        return is_read;
    }
    char name[AUDIT_FILE_NAME_SIZE];
    audit_name_format(&source->name, name);
    ssize_t got = TEMP_FAILURE_RETRY(pread(source->fd, source->window, size, (off_t)offset));
    source->length = (size_t)MAX(got, 0);
    return got >= 0 || error_set_errno(error, "cannot read audit/%s", name);
}

static bool take_line(const struct audit_source *source, uint64_t *offset, struct slice *text)
{
    if (*offset < source->window_offset)
        return false;
    struct slice rest =
        slice_drop((struct slice){source->window, source->length}, *offset - source->window_offset);
    *text = slice_take(rest, slice_find_byte(rest, '\n'));
    if (text->length == rest.length && rest.length < AUDIT_LINE_MAX)
        return false;
    *offset += text->length + (text->length < rest.length);
    return true;
}

enum audit_read audit_source_read(struct audit_source *source, const struct audit_name *name,
                                  uint64_t *offset, struct slice *text, struct error *error)
{
    enum audit_read opened = open_file(source, name, error);
    if (opened != AUDIT_READ_LINE || take_line(source, offset, text))
        return opened;
    for (size_t size = WINDOW_MIN;; size *= 2) {
        if (!fill(source, *offset, size, error))
            return source->archive ? AUDIT_READ_SPOILED : AUDIT_READ_ERROR;
        if (take_line(source, offset, text))
            return AUDIT_READ_LINE;
        if (source->length < size)
            return source->length ? AUDIT_READ_TORN : AUDIT_READ_END;
    }
}

/* Times. */

bool audit_source_probe(struct audit_source *source, const struct audit_name *name,
                        uint64_t *offset, int64_t *written_ms)
{
    /* Whoever reads on from an earlier place meets it again. */
    struct slice text;
    if (*offset && audit_source_read(source, name, offset, &text, ERROR_IGNORED) != AUDIT_READ_LINE)
        return false;
    uint64_t end = *offset;
    return audit_source_read(source, name, &end, &text, ERROR_IGNORED) == AUDIT_READ_LINE &&
           audit_time_parse(audit_line_written(text), written_ms);
}

uint64_t audit_source_search(struct audit_source *source, const struct audit_name *name,
                             int64_t time_ms)
{
    struct stat status;
    if (open_file(source, name, ERROR_IGNORED) != AUDIT_READ_LINE ||
        fstat(source->fd, &status) != 0)
        return 0;
    uint64_t low = 0;
    uint64_t high = source->archive ? source->archive->size : (uint64_t)status.st_size;
    while (low + HALVING_MIN < high) {
        uint64_t middle = low + (high - low) / 2;
        uint64_t line = middle;
        int64_t written_ms = 0;
        if (audit_source_probe(source, name, &line, &written_ms) && written_ms < time_ms)
            low = line;
        else
            high = middle;
    }
    return low;
}

/* Times and ids have a fixed width, and sort as text. */
static void keep_extreme(char *extreme, size_t size, bool is_lowest, struct slice text)
{
    if (text.length != size - 1)
        return;
    int order = memcmp(text.data, extreme, text.length);
    if (!*extreme || (is_lowest ? order < 0 : order > 0))
        slice_copy(extreme, text);
}

static struct audit_span span_of(const struct audit_indexer *indexer)
{
    struct audit_span span;
    int64_t id_ms = INT64_MAX;
    if (!audit_time_parse(slice_of(indexer->earliest), &span.earliest_ms) ||
        !audit_time_parse(slice_of(indexer->latest), &span.latest_ms) ||
        (*indexer->first_id && !audit_id_time(slice_of(indexer->first_id), &id_ms)))
        return (struct audit_span){0};
    return (struct audit_span){MIN(span.earliest_ms, id_ms), span.latest_ms};
}

enum audit_read audit_indexer_read(struct audit_indexer *indexer, struct audit_source *source,
                                   uint64_t budget, struct error *error)
{
    for (uint64_t start = indexer->offset; indexer->offset - start < budget;) {
        struct slice text;
        enum audit_read read =
            audit_source_read(source, &indexer->name, &indexer->offset, &text, error);
        if (read == AUDIT_READ_END || read == AUDIT_READ_TORN) {
            indexer->span = span_of(indexer);
            return AUDIT_READ_END;
        }
        if (read != AUDIT_READ_LINE)
            return read;
        enum audit_kind kind = audit_kind_of(text);
        if (audit_kind_is_sequel(kind)) {
            keep_extreme(indexer->first_id, sizeof indexer->first_id, true, audit_line_id(text));
            continue;
        }
        struct slice time =
            kind == AUDIT_KIND_FILE ? audit_line_written(text) : audit_line_time(text);
        keep_extreme(indexer->earliest, sizeof indexer->earliest, true, time);
        keep_extreme(indexer->latest, sizeof indexer->latest, false, time);
    }
    return AUDIT_READ_LINE;
}
