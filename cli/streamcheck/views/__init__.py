"""Views of an analysis. Stream text enters them only through `visible`, never as markup."""
