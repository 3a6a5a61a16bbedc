/* Overrides the weak default in settings.c. */
const char *default_cann = "5";
