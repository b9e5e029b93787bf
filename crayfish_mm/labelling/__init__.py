"""Labels from models: for a person to check, or for a student model to learn from."""
