/* A library that programs load and of which they need nothing. */
typedef int nothing;
