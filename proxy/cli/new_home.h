/* The audit record of a home's first change: the making of its CA. */
#pragma once

#include "proxy/store/home.h"

/* For a home that this process has just made. A failure is a warning, since the CA exists. */
void new_home_record(struct home *home);
