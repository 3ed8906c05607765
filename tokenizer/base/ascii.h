/* Character classes that, unlike <ctype.h>, ignore the locale and accept any `char`. */
#pragma once

#include <stdbool.h>

bool ascii_is_digit(char c);
bool ascii_is_letter(char c);
bool ascii_is_alnum(char c);
bool ascii_is_control(char c);
/* False for NUL. */
bool ascii_is_one_of(char c, const char *set);
char ascii_lower(char c);
char ascii_upper(char c);
/* 0 to 15, or -1 for what is no hex digit. */
int ascii_hex_value(char c);
