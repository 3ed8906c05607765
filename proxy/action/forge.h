/* Changes to refs through a forge's REST API. forge_routes.c lists the routes. */
#pragma once

#include "proxy/action/inspector.h"

extern const struct inspector forge_inspector;
