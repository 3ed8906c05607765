#include "tests/unit/support/home.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "proxy/base/file.h"

enum {
    OPEN_FOLDERS_MAX = 8
};

static char folder[PATH_MAX];

int home_set_up(void **state)
{
    struct error error;
    bool is_made = path_join(folder, P_tmpdir, "coatcheck-unit-XXXXXX", &error) && mkdtemp(folder);
    *state = is_made ? home_open(folder, &error) : NULL;
    return *state ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int home_tear_down(void **state)
{
    struct home *home = *state;
    home_close(&home);
    return nftw(folder, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS);
}
