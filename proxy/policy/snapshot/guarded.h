#include "proxy/policy/snapshot/snapshot.h" // FORWARD
