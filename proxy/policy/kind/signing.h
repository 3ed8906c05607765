#include "tokenizer/credential/credential.h" // FORWARD
