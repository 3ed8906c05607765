/* Pushes by git's own protocols over HTTP. */
#pragma once

#include "proxy/action/inspector.h"

extern const struct inspector git_inspector;
