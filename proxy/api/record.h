/* What the routes for records share. The route's row names the type. */
#pragma once

#include "proxy/api/call.h"

/* record_input.c. A function that fails has set the call's error, but blames nobody. */

/* Fills a zeroed record of any type but a secret, whose name it may make up, from the body. */
MUST_CHECK bool api_read_new_record(struct api_call *call, union any_record *draft);
/* Sets what the body has, as a JSON merge patch (RFC 7396) does. It may be called again. */
MUST_CHECK bool api_patch_record(struct api_call *call, struct record *draft);
/* NULL unless the body has it. */
const cJSON *api_body_member(const struct api_call *call, const char *key);

/* secret_input.c, likewise */

/* `*value` stays NULL if the body has none. */
MUST_CHECK bool api_read_value(struct api_call *call, struct secret **value);
/* Both may replace `*value` by what was meant. For the second it may be NULL. */
MUST_CHECK bool api_read_new_secret(struct api_call *call, struct secret **value,
                                    struct secret_record *secret);
MUST_CHECK bool api_patch_secret(struct api_call *call, struct secret **value,
                                 struct secret_record *draft);

/* record_output.c */

/* As an item of a page. */
MUST_CHECK bool api_write_item(struct api_call *call, const struct record *record);
/* As the whole answer, with its ETag and the call's warnings. `token` may be NULL. */
MUST_CHECK bool api_answer_record(struct api_call *call, const struct record *record,
                                  const char *token);
/* Whether the request has If-Match or If-None-Match, and whether a record meets them for a write.
 */
bool api_is_conditional(const struct api_call *call);
bool api_meets_conditions(const struct api_call *call, const struct record *record);
