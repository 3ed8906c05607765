/* A fresh home for each test: give these to cmocka_unit_test_setup_teardown. */
#pragma once

#include "proxy/store/home.h"

/* `*state` is the home. */
int home_set_up(void **state);
int home_tear_down(void **state);
