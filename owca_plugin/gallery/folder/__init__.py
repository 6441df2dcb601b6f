"""The folders that owca copies pictures to, and what their users have done there since."""
