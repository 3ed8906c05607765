#include "ca/root.h" // FORWARD
