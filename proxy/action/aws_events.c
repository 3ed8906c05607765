#include "proxy/action/aws_events.h"

enum {
    CHECKSUM_SIZE = 4,
    OVERHEAD = AWS_EVENTS_PRELUDE_SIZE + CHECKSUM_SIZE,
};

static uint32_t big_endian(const uint8_t bytes[static 4])
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

/* Takes what `rest` has of the message before the offset `end`. */
static struct slice take_until(struct aws_events_reader *reader, struct slice *rest, uint32_t end)
{
    const struct slice taken = slice_take(*rest, end - reader->offset);
    *rest = slice_drop(*rest, taken.length);
    reader->offset += (uint32_t)taken.length;
    return taken;
}

static enum aws_events_part read_prelude(struct aws_events_reader *reader, struct slice *rest)
{
    char *to = (char *)reader->prelude + reader->offset;
    slice_copy(to, take_until(reader, rest, AWS_EVENTS_PRELUDE_SIZE));
    if (reader->offset < AWS_EVENTS_PRELUDE_SIZE)
        return AWS_EVENTS_NOTHING;
    uint32_t length = big_endian(reader->prelude);
    uint32_t headers_length = big_endian(reader->prelude + 4);
    if (length < OVERHEAD || headers_length > length - OVERHEAD)
        return AWS_EVENTS_INVALID;
    reader->payload_start = AWS_EVENTS_PRELUDE_SIZE + headers_length;
    reader->payload_end = length - CHECKSUM_SIZE;
    return AWS_EVENTS_NOTHING;
}

enum aws_events_part aws_events_read(struct aws_events_reader *reader, struct slice *rest,
                                     struct slice *payload)
{
    *payload = SLICE("");
    if (reader->offset < AWS_EVENTS_PRELUDE_SIZE)
        return read_prelude(reader, rest);
    if (reader->offset < reader->payload_start) {
        take_until(reader, rest, reader->payload_start);
        return AWS_EVENTS_NOTHING;
    }
    if (reader->offset < reader->payload_end) {
        *payload = take_until(reader, rest, reader->payload_end);
        return AWS_EVENTS_PAYLOAD;
    }
    take_until(reader, rest, reader->payload_end + CHECKSUM_SIZE);
    if (reader->offset < reader->payload_end + CHECKSUM_SIZE)
        return AWS_EVENTS_NOTHING;
    reader->offset = 0;
    return AWS_EVENTS_MESSAGE_END;
}

uint32_t aws_events_due(const struct aws_events_reader *reader)
{
    return reader->offset < AWS_EVENTS_PRELUDE_SIZE
               ? 0
               : reader->payload_end + CHECKSUM_SIZE - reader->offset;
}
