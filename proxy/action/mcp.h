/*
 * The Model Context Protocol over HTTP: tool:NAME for each tools/call, alone or in a batch. Its
 * refusal is a tool's result that reports an error, since clients show that to the model.
 */
#pragma once

#include "proxy/action/inspector.h"

extern const struct inspector mcp_inspector;
