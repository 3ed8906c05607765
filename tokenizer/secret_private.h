/* A secret's bytes. Nothing outside tokenizer/ and the tests may include this. */
#pragma once

#include "tokenizer/secret.h"

struct slice secret_expose(const struct secret *secret);
