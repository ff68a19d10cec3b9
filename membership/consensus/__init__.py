"""How the members decide the next view, and lease the present one."""
