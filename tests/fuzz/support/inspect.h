/* What the targets of the inspectors share. seeds/inspected.py writes their inputs. */
#pragma once

#include "proxy/action/inspection.h"
#include "tests/fuzz/support/fuzz.h"

/*
 * The input is a byte of flags, a line `METHOD URL`, lines of `Name: value`, an empty line and the
 * body. The low five flags are the bound families, and then come: a WebSocket's message, a body
 * that is given up, and a body that is its own hint.
 *
 * The actions, the model call and the refusal must be the same however the body is cut, each
 * action must be printable, and all memory must come back.
 */
void fuzz_inspect(struct slice input);
