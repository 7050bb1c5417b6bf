"""Store backends, key names, repositories and migrations."""
