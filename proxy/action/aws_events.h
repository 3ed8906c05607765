/*
 * Finds the payloads in an application/vnd.amazon.eventstream, and holds none of them. A message
 * is a prelude (its length, that of its headers, and a checksum), headers, a payload and another
 * checksum. The headers are passed over, and so are the checksums, since TLS has done their job.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    AWS_EVENTS_PRELUDE_SIZE = 12
};

/* Start it as {0}. */
struct aws_events_reader {
    uint8_t prelude[AWS_EVENTS_PRELUDE_SIZE];
    uint32_t offset; /* in the message */
    uint32_t payload_start, payload_end;
};

enum aws_events_part {
    AWS_EVENTS_NOTHING,
    AWS_EVENTS_PAYLOAD, /* some of it */
    AWS_EVENTS_MESSAGE_END,
    AWS_EVENTS_INVALID, /* no later message can be found, so the reader is of no more use */
};

/* Takes the next part off `rest`, which is not empty. `payload` is set to a piece of it. */
enum aws_events_part aws_events_read(struct aws_events_reader *reader, struct slice *rest,
                                     struct slice *payload);
/* How many bytes of the present message are yet to come; 0 if that is not known. */
uint32_t aws_events_due(const struct aws_events_reader *reader);
