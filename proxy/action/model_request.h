/*
 * The inspector of requests to models. It finds the models that a request chooses and the hosts
 * that it asks the provider to reach, and fills in `struct model_call`.
 */
#pragma once

#include "proxy/action/inspector.h"

extern const struct inspector model_inspector;
