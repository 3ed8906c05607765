/* Makes one step of each tool call, however many messages tell of it. */
#pragma once

#include "proxy/action/answer_message.h"

void answer_steps_apply(struct model_answer *answer, const struct answer_message *message,
                        struct budget *budget);
void answer_steps_release(struct model_answer *answer);
