/* Makes one `struct usage` of the providers' counts, and knows when they are final. */
#pragma once

#include "proxy/action/answer_message.h"

/* Of an event whose node is a count. False if its value is none. */
MUST_CHECK bool answer_usage_read_count(struct answer_counts *counts,
                                        const struct json_event *event);
void answer_usage_add_iteration(struct usage *total, const struct answer_counts *iteration);

/* Of a message that has ended. */
void answer_usage_apply(struct model_answer *answer, const struct answer_message *message);
/* Of one that is still being read, and may be for long: it only raises `output_seen`. */
void answer_usage_preview(struct model_answer *answer, const struct answer_message *message);
/* The provider has said that the answer is over. */
void answer_usage_close(struct model_answer *answer);
/* A stream has ended in good order, which a gateway may also do to one that was cut. */
void answer_usage_end_stream(struct model_answer *answer);
