/* What the program does when it is started as one of a proxy's processes: see control.h. */
#pragma once

/* `words` follow PROCESS_WORD. Returns the exit status. */
int child_main(char *const *words);
