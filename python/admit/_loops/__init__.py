"""One module for each library that has an event loop. Each is imported when it is first needed."""
