/* Overrides the weak default in settings.c. */
int default_cann = 5;
