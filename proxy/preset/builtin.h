/* The files of builtin/, which the Makefile turns into this table. */
#pragma once

struct builtin_preset {
    const char *name;
    const char *text;
};

/* Ended by one with no name. */
extern const struct builtin_preset builtin_presets[];
