/* The open key of sealed secrets, which `serve` and `seal` both read. */
#pragma once

#include "proxy/cli/command.h"
#include "tokenizer/crypto/box.h"

extern const struct cli_option open_key_option;

/* `*key` stays NULL if the option was not given. The caller frees it. */
MUST_CHECK bool seal_read_open_key(struct call *call, struct open_key **key);
