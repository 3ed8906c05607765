/* Time, always in milliseconds. */
#pragma once

#include <stdint.h>

/* Since the Unix epoch: for expiry and records. It can jump. */
int64_t clock_wall_ms(void);
/* Since some moment: for durations and deadlines. It never goes back. */
int64_t clock_steady_ms(void);
