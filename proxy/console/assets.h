/* The files of page/, which assets.mk builds into the program. */
#pragma once

struct console_asset {
    const char *name;
    const char *text;
};

/* Ended by one with no name. */
extern const struct console_asset console_assets[];
